apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: podhrd.0123456789abcdef}]
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: node, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
certificatesDir: /tmp/control-plane/pki
encryptionAlgorithm: ECDSA-P256 # RSA keys take seconds to make
etcd: {external: {endpoints: ["http://127.0.0.1:2379"]}}
networking: {podSubnet: 10.88.0.0/16}
apiServer:
  extraArgs:
    - {name: audit-policy-file, value: /tmp/control-plane/audit.yaml}
    - {name: audit-log-path, value: /tmp/control-plane/audit.log}
    - {name: audit-log-maxsize, value: "1000"} # MB, so that it is never rotated
    - {name: enable-priority-and-fairness, value: "false"}
    - {name: feature-gates, value: SizeBasedListCostEstimate=false} # needs a newer etcd
# Without leader election these two start at once, and outlive the API server.
scheduler:
  extraArgs:
    - {name: leader-elect, value: "false"}
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
    - name: controllers
      value: "bootstrapsigner,csrapproving,csrsigning,clusterrole-aggregation,serviceaccount,root-ca-cert-publisher,\
        nodeipam,nodelifecycle,taint-eviction-controller,garbagecollector,disruption,endpointslice,\
        daemonset,deployment,replicaset,statefulset,job,persistentvolume-binder,pv-protection,pvc-protection,ephemeral-volume"
    # One client for all controllers, in place of a token for each.
    - {name: kubeconfig, value: /tmp/control-plane/super-admin.conf}
    - {name: use-service-account-credentials, value: "false"}
    - {name: kube-api-qps, value: "500"}
    - {name: kube-api-burst, value: "500"}
    - {name: flex-volume-plugin-dir, value: /tmp/control-plane/flex} # the default would be made on the host
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
resolvConf: /etc/resolv.conf
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}} # as in a real cluster
---
# For kube-proxy as a pod. The zeros stop it from changing settings that the host shares.
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
