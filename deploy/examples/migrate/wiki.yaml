# compose.yaml as manifests. The comments name Compose's keys.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wiki
spec:
  strategy: {type: Recreate} # as in Compose, two versions never use the volume at once
  selector:
    matchLabels: {app: wiki}
  template:
    metadata:
      labels: {app: wiki}
    spec:
      containers:
      - name: wiki
        image: busybox:1
        args: [sh, -c, "trap exit TERM; httpd -f -p $PORT -h /pages & wait"] # command
        env: # environment
        - {name: PORT, value: "8080"}
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe: # healthcheck
          tcpSocket: {port: http}
          periodSeconds: 2
        resources:
          limits: {memory: 64Mi} # mem_limit
        volumeMounts:
        - {name: pages, mountPath: /pages}
      volumes:
      - name: pages
        persistentVolumeClaim: {claimName: wiki-pages}
---
apiVersion: v1
kind: Service # the service's name, and its ports
metadata:
  name: wiki
spec:
  type: LoadBalancer
  selector: {app: wiki}
  ports:
  - {port: 8081, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim # a named volume
metadata:
  name: wiki-pages
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
