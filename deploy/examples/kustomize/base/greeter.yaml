apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
spec:
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      containers:
        - name: greeter
          image: busybox:1
          command: [sh, -c, 'trap exit TERM; echo "$GREETING"; sleep 2147483647 & wait']
          envFrom:
            - configMapRef: {name: greeter}
