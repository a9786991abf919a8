# make bench         podherd, the kubelet and podman on the same work, alone and as Nodes of a cluster
# make bench-scale   podherd's costs at 50 and 500 pods      make bench-churn   whether anything grows in 20 minutes
# make bench-cluster podherd and the kubelet as Nodes of a cluster
# make bench-idle    the bytes that an idle Node writes in an hour, connected and cut off
# docs/internals/testing.md describes these.

.PHONY: bench bench-agents bench-report bench-binaries bench-scale bench-churn bench-cluster

BENCH := $(CACHE)/bench

# $(call measure,TEST,FLAGS) runs one measurement, on an empty disk folder.
EMPTY_DISK = $(AS_ROOT) rm -rf --one-file-system '$(BENCH)/disk'
measure = ( $(EMPTY_DISK); sync; \
	$(AS_ROOT) $(BENCH)/bench.test -checkout $(CURDIR) -test.timeout 0 -test.run "^$(1)\$$" $(2) $(ARGS); \
	code=$$?; $(EMPTY_DISK); exit $$code )

# PODHERD=/path/to/podherd measures that one instead. It is copied, because a node hides /tmp and more.
bench-binaries: setup-run $(if $(PODHERD),,build)
	install -D '$(or $(PODHERD),bin/podherd)' $(BENCH)/podherd
	go test -c -tags $(TAGS),root -o $(BENCH)/bench.test ./test/bench

JOINED := joined-podherd joined-kubelet
AGENTS ?= podherd kubelet podman floor crun $(JOINED)
SAMPLES ?= 7
SIZES = -samples $(SAMPLES) -pods $(or $(PODS),100) -window $(or $(WINDOW),30s)
RENDER := go run -tags $(TAGS) ./test/bench/render

# These are not empty if the cluster's programs can be had, and if AGENTS has a use for them.
HAVE_CLUSTER = $(or $(wildcard $(KUBERNETES)),$(shell command -v micromamba))
WANT_CLUSTER = $(or $(filter $(JOINED),$(AGENTS)),$(and $(filter kubelet,$(AGENTS)),$(if $(shell command -v kubelet),,yes)))
GET_CLUSTER := install micromamba, or set KUBERNETES

# $(call measure_each,AGENTS)
measure_each = mkdir -p $(BENCH)/cluster; for agent in $(1); do \
	test=$$(echo $$agent | tr -d -) flags=; \
	case $$agent in \
		crun) command -v crun >/dev/null || { echo "Skipping crun, which is not on the PATH: make setup-crun installs it"; continue; }; \
			test=podherd flags=-oci-runtime=crun ;; \
		joined-*) [ -n '$(HAVE_CLUSTER)' ] || { echo "Skipping $$agent, which needs a control plane: $(GET_CLUSTER)"; continue; } ;; \
	esac; \
	echo "Measuring $$agent"; \
	$(call measure,(?i)Test$$test,$(SIZES) $$flags) || exit 1; \
	done

bench: bench-agents bench-binaries
	@$(if $(and $(WANT_CLUSTER),$(HAVE_CLUSTER)),$(MAKE) --no-print-directory cluster-programs)
	@$(call measure_each,$(AGENTS))
	@$(MAKE) --no-print-directory bench-report

bench-agents:
	@for agent in $(AGENTS); do case $$agent in \
		podherd | floor | crun | joined-podherd | joined-kubelet) ;; \
		kubelet) command -v kubelet >/dev/null || [ -n '$(HAVE_CLUSTER)' ] || \
			{ echo "kubelet is not on the PATH: $(GET_CLUSTER), or leave it out with AGENTS='...'" >&2; exit 1; } ;; \
		podman) command -v podman >/dev/null || \
			{ echo "podman is not on the PATH: install it, or leave it out with AGENTS='$(filter-out podman,$(AGENTS))'" >&2; exit 1; } ;; \
		*) echo "unknown agent '$$agent' in AGENTS: choose from podherd, kubelet, podman, floor, crun, joined-podherd and joined-kubelet" >&2; exit 1 ;; \
	esac; done

PLOT ?= docs/images/performance.svg
JOINED_RESULTS = $(wildcard $(BENCH)/cluster/*.json)
bench-report:
	@$(if $(or $(wildcard $(BENCH)/*.json),$(if $(JOINED_RESULTS),,yes)),$(RENDER) $(BENCH) '$(PLOT)')
	@$(if $(JOINED_RESULTS),printf '\nAs Nodes of a cluster:\n\n' && $(RENDER) $(BENCH)/cluster)

SCALES = $(or $(PODS),50 500)
bench-scale: bench-binaries
	@mkdir -p $(BENCH)/scale
	@for pods in $(SCALES); do \
		echo "Measuring $$pods pods"; \
		$(call measure,TestScale,-pods $$pods -window $(or $(WINDOW),60s)) && cat $(BENCH)/scale-$$pods.md || exit 1; \
	done
	@$(if $(word 2,$(SCALES)),$(RENDER) -growth $(SCALES:%=$(BENCH)/scale/%.json))

bench-cluster: cluster-programs bench-binaries
	@$(call measure_each,$(JOINED))
	@$(RENDER) $(BENCH)/cluster

.PHONY: bench-idle
bench-idle: cluster-programs bench-binaries
	go build -tags $(TAGS) -o $(CACHE)/test/testserver ./test/internal/testserver
	@$(call measure,TestIdleWrites,-pods $(or $(PODS),5) -window $(or $(WINDOW),1h) -test.v)

MINUTES ?= 20
bench-churn: bench-binaries
	@echo "Churning for $(MINUTES) min; $(BENCH)/churn.md grows meanwhile"
	@rm -f $(BENCH)/churn.md
	@$(call measure,TestChurn,-minutes $(MINUTES)); code=$$?; cat $(BENCH)/churn.md; exit $$code
