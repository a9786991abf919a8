# The folder that k3s kept for the claim in gallery.yaml, in its new place.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: pvc-8c1d2b7e-30f4-4c6a-b5a9-64e0d7f1a902 # the claim's volumeName
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  local: {path: /var/lib/photos}
