apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: staging
resources:
  - ../base
configMapGenerator:
  - name: greeter
    behavior: merge
    literals: [GREETING=Hello from staging]
