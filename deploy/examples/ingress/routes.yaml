# It names no class, so it gets the default one from traefik.yaml.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site, namespace: site}
spec:
  tls:
  - hosts: [www.example.com, api.example.com]
    secretName: site-tls
  rules:
  - host: www.example.com
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: home, port: {name: http}}
      - path: /api
        pathType: Prefix
        backend:
          service: {name: api, port: {name: http}}
  - host: api.example.com
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: api, port: {number: 80}}
