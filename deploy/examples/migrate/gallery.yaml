# An app in the form that "kubectl get deploy,svc,pvc -o yaml" prints on k3s. gallery-volume.yaml gives it its data.
apiVersion: v1
kind: List
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      deployment.kubernetes.io/revision: "3"
    creationTimestamp: "2026-03-01T10:00:00Z"
    generation: 3
    name: gallery
    namespace: photos
    resourceVersion: "48211"
    uid: 5d0c1f0e-7a43-4d55-9d0a-2f6b1c3e8a01
  spec:
    replicas: 1
    strategy: {type: Recreate}
    selector:
      matchLabels: {app: gallery}
    template:
      metadata:
        labels: {app: gallery}
      spec:
        containers:
        - name: gallery
          image: busybox:1
          command: [sh, -c, "trap exit TERM; httpd -f -p 8080 -h /photos & wait"]
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
          volumeMounts:
          - {name: photos, mountPath: /photos}
        volumes:
        - name: photos
          persistentVolumeClaim: {claimName: photos}
  status: {availableReplicas: 1, observedGeneration: 3, readyReplicas: 1, replicas: 1}
- apiVersion: v1
  kind: Service
  metadata:
    name: gallery
    namespace: photos
  spec:
    # clusterIP and clusterIPs are taken out: they were in k3s's subnet.
    type: LoadBalancer
    selector: {app: gallery}
    ports:
    - {port: 8082, targetPort: 8080, nodePort: 31882, protocol: TCP}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    annotations:
      volume.kubernetes.io/storage-provisioner: rancher.io/local-path
    finalizers: [kubernetes.io/pvc-protection]
    name: photos
    namespace: photos
  spec:
    accessModes: [ReadWriteOnce]
    resources:
      requests: {storage: 10Gi}
    storageClassName: local-path
    volumeMode: Filesystem
    volumeName: pvc-8c1d2b7e-30f4-4c6a-b5a9-64e0d7f1a902
  status: {phase: Bound}
