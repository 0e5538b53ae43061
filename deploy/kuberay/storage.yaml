# Data, checkpoints and results. The volume persists across clusters and jobs; only the head mounts it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: skerry-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
