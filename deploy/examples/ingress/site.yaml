# Two apps for routes.yaml to lead to.
apiVersion: apps/v1
kind: Deployment
metadata: {name: home, namespace: site}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 2, maxUnavailable: 0}
  selector:
    matchLabels: {app: home}
  template:
    metadata:
      labels: {app: home}
    spec:
      containers:
      - name: httpd
        image: busybox:1
        env:
        - {name: PAGE, value: home v1}
        command: [sh, -c, 'mkdir -p /www; echo "$PAGE" >/www/index.html; trap exit TERM; httpd -f -p 8080 -h /www & wait']
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata: {name: home, namespace: site}
spec:
  selector: {app: home}
  ports:
  - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: site}
spec:
  replicas: 1
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
      - name: httpd
        image: busybox:1
        env:
        - {name: PAGE, value: api v1}
        command: [sh, -c, 'mkdir -p /www/api; echo "$PAGE" >/www/api/index.html; trap exit TERM; httpd -f -p 8080 -h /www & wait']
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata: {name: api, namespace: site}
spec:
  selector: {app: api}
  ports:
  - {name: http, port: 80, targetPort: http}
