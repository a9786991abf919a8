# Put your certificate and its key here, as PEM. Until then, Traefik shows a self-signed certificate of its own.
apiVersion: v1
kind: Secret
metadata: {name: site-tls, namespace: site}
type: kubernetes.io/tls
stringData:
  tls.crt: ""
  tls.key: ""
