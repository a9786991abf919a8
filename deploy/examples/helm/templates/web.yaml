apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}
          command: [sh, -c, 'trap exit TERM; mkdir -p /www; echo "$GREETING" >/www/index.html; httpd -f -p 8080 -h /www & wait']
          env:
            - {name: GREETING, value: {{ quote .Values.greeting }}}
          readinessProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {port: 80, targetPort: 8080}
