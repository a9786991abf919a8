{apiVersion: v1, kind: ConfigMap, metadata: {name: map-2}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key-2}}
---
{apiVersion: v1, kind: Secret, metadata: {name: pull-2}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: x}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Always, imagePullSecrets: [{name: pull-2}], volumes: [{name: v, secret: {secretName: key-2}}],
  containers: [{name: app, image: a, envFrom: [{configMapRef: {name: map-2}}], volumeMounts: [{name: v, mountPath: /v}]}]}}}}