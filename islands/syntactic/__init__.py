"""Islands of WFFs: `reg`, `mvl`, `svm`, `pgm`, `frm` and `open`."""
