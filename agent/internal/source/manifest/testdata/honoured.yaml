# A pod that uses what podherd honours.
apiVersion: v1
kind: Pod
metadata:
  name: shop
  namespace: retail
  labels:
    app: shop
  annotations:
    example.com/owner: Zoë
spec:
  os: {name: linux}
  hostname: till
  priority: 10
  restartPolicy: OnFailure
  activeDeadlineSeconds: 3600
  terminationGracePeriodSeconds: 20
  initContainers:
    - name: migrate
      image: example.com:5000/shop/migrate@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
      restartPolicy: Never
      restartPolicyRules:
        - action: RestartAllContainers
          exitCodes: {operator: In, values: [42]}
    - name: proxy
      image: proxy
      restartPolicy: Always
      startupProbe:
        grpc: {port: 9000, service: proxy}
      lifecycle:
        preStop:
          sleep: {seconds: 20}
  containers:
    - name: web
      image: nginx:1.27
      workingDir: /srv
      command: [sh, -c]
      args:
        - |
          echo "$(GREETING)"
          exec nginx
      env:
        - name: GREETING
          value: "no"
      ports:
        - name: http
          containerPort: 8080
      readinessProbe:
        httpGet:
          port: http
          httpHeaders:
            - {name: Host, value: shop}
        successThreshold: 2
      livenessProbe:
        tcpSocket: {port: 8080}
        terminationGracePeriodSeconds: 60
      lifecycle:
        stopSignal: SIGQUIT
        postStart:
          exec:
            command: [touch, /cache/up]
      volumeMounts:
        - {name: cache, mountPath: /cache}
        - {name: site, mountPath: /srv, readOnly: true}
  volumes:
    - name: cache
    - name: site
      hostPath: {path: /srv/site, type: DirectoryOrCreate}
