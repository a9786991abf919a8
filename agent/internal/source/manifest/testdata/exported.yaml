apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2025-03-01T10:00:00Z"
  deletionTimestamp: 2025-03-02T10:00:00Z
  generation: 1
  labels:
    run: web
  managedFields:
  - manager: kubectl-run
    fieldsV1:
      f:spec: {}
  name: web
  namespace: default
  resourceVersion: "4711"
  uid: 0b0c9a58-5a52-4f0e-9a41-0f3f1c5f7a11
spec:
  containers:
  - image: nginx:1.27
    imagePullPolicy: IfNotPresent
    name: web
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: kube-api-access-x7k2p
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: worker-3
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext: {}
  serviceAccount: default
  serviceAccountName: default
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: kube-api-access-x7k2p
    projected:
      defaultMode: 420
      sources:
      - serviceAccountToken:
          expirationSeconds: 3607
          path: token
      - configMap:
          items:
          - key: ca.crt
            path: ca.crt
          name: kube-root-ca.crt
status:
  phase: Running
  fieldOfALaterRelease: true
