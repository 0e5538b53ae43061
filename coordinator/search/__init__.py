"""One search on one split: its plan, its epochs and its champion."""
