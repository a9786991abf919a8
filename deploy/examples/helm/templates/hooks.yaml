apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-migration
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
data:
  SCHEMA: {{ quote .Values.schema }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-migration
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
---
# Runs before anything else changes. If it fails, the running version stays.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Release.Name }}-migration
      containers:
        - name: migrate
          image: {{ .Values.image }}
          command: [sh, -c, {{ quote .Values.migration }}]
          envFrom:
            - configMapRef: {name: {{ .Release.Name }}-migration}
---
# Runs once the new version is ready.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-check
  annotations:
    helm.sh/hook: post-install,post-upgrade
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: check
          image: {{ .Values.image }}
          command: [wget, -q, -O, "-", "http://{{ .Release.Name }}"]
---
# Never runs on podherd.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-clean-up
  annotations:
    helm.sh/hook: pre-delete
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: clean-up
          image: {{ .Values.image }}
          command: [echo, dropping the database]
