# A web app with a database, a Job that fills it and a nightly backup. docs/guides/deploy.md installs and updates it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      priorityClassName: database
      containers:
      - name: redis
        image: redis:7.2
        args: [redis-server, --dir, /data, --appendonly, "yes", --appendfsync, always, --protected-mode, "no"]
        ports:
        - {name: redis, containerPort: 6379}
        readinessProbe:
          exec:
            command: [redis-cli, -e, ping]
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - {name: data, mountPath: /data}
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
---
# At power-off the database stops after everything else.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: database
value: 1000
---
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  clusterIP: None
  selector: {app: db}
  ports:
  - {name: redis, port: 6379}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: stock
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
      - name: fill
        image: redis:7.2
        command: [sh, -ec]
        args:
        - |
          until redis-cli -e -h db ping; do sleep 1; done
          redis-cli -e -h db rpush stock apples pears plums
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  index.cgi: |
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    visits=$(printf 'INCR visits\r\nQUIT\r\n' | nc db 6379 | tr -dc 0-9)
    echo "Welcome, visitor $visits"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        podherd/restart-on-config-change: "true"
    spec:
      containers:
      - name: httpd
        image: busybox:1
        # As PID 1, httpd itself would ignore SIGTERM.
        command: [sh, -c, "trap exit TERM; httpd -f -p 8080 -h /www & wait"]
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 2
        volumeMounts:
        - {name: pages, mountPath: /www/cgi-bin}
      volumes:
      - name: pages
        configMap: {name: web, defaultMode: 0755}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  selector: {app: web}
  ports:
  - {port: 80, targetPort: http, nodePort: 30080}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: backup
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: dump
            image: redis:7.2
            command: [sh, -ec, "redis-cli -h db-0.db --rdb /backups/new.rdb; mv /backups/new.rdb /backups/$(date +%a).rdb"]
            volumeMounts:
            - {name: backups, mountPath: /backups}
          volumes:
          - name: backups
            persistentVolumeClaim: {claimName: backups}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
