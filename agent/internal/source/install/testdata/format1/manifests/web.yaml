{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {key: three}}
