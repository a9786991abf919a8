# make test-cluster [RUN=TestShared/DeletionStopsInOrder]: podherd as a Node of a real control plane.
# docs/internals/testing.md describes it.

.PHONY: test-cluster test-metrics-server test-csi-kubelet cluster-programs csi-programs

KUBERNETES_VERSION := 1.34.3
CLUSTER_PACKAGES := $(foreach part,server node client,kubernetes-$(part)=$(KUBERNETES_VERSION)) etcd=3.4.16 coredns=1.8.4
CLUSTER_PROGRAMS := kubeadm kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet etcd coredns

# KUBERNETES=/prefix uses the programs in /prefix/bin instead.
KUBERNETES ?= $(CACHE)/kubernetes-$(KUBERNETES_VERSION)
$(CACHE)/kubernetes-$(KUBERNETES_VERSION):
	@command -v micromamba >/dev/null || { \
		echo "The cluster's programs come from conda-forge: install micromamba, or set KUBERNETES to a folder whose bin has $(CLUSTER_PROGRAMS)" >&2; exit 1; }
	micromamba create -q -y -p $@ --override-channels -c conda-forge $(CLUSTER_PACKAGES) || { rm -rf $@; exit 1; }

# They are linked or copied into the checkout, because a node hides /tmp and more.
cluster-programs: csi-programs sample-device-plugin | $(KUBERNETES)
	@mkdir -p $(CACHE)/test/kubernetes
	@for program in $(CLUSTER_PROGRAMS); do \
		from='$(KUBERNETES)'/bin/$$program to=$(CACHE)/test/kubernetes/$$program; \
		[ "$$from" -ef $$to ] || ln -Lf "$$from" $$to 2>/dev/null || install -C "$$from" $$to || exit 1; \
	done

$(CACHE)/test/kubernetes/csi-node-driver-registrar: test/node-driver-registrar/go.mod
	cd test/node-driver-registrar && GOBIN=$(@D) go install tool
	touch $@

csi-programs: $(CACHE)/test/kubernetes/csi-node-driver-registrar
	go build -tags $(TAGS) -o $(CACHE)/test/kubernetes/csidriver ./test/internal/csidriver

test-cluster: cluster-programs test-binaries
	go test -c -tags $(TAGS),root,cluster -o $(CACHE)/test/cluster.test ./test/cluster
	$(AS_ROOT) $(CACHE)/test/cluster.test -checkout $(CURDIR) -containerd $(or $(CONTAINERD),system) \
		-test.parallel 2 -test.run '$(RUN)' -test.timeout 20m $(ARGS)

# This build is slow, so its test has a target and a build tag of its own.
$(CACHE)/test/kubernetes/metrics-server: test/metrics-server/go.mod
	cd test/metrics-server && GOBIN=$(@D) go install tool
	touch $@

test-metrics-server: $(CACHE)/test/kubernetes/metrics-server
	$(MAKE) test-cluster TAGS=$(TAGS),metricsserver RUN=TestAlone/MetricsServer

.PHONY: soak-cluster
ROUNDS ?= 100
soak-cluster:
	@$(MAKE) --no-print-directory test-cluster RUN=TestAlone/Soak ARGS='-rounds $(ROUNDS) -test.v -test.timeout 0 $(ARGS)'

# The kubelet must make the calls that test/cluster/testdata/csi-calls.txt asks of podherd.
test-csi-kubelet:
	$(MAKE) test-cluster TAGS=$(TAGS),csikubelet RUN=TestCSICallsOfTheKubelet
