# make bench         podherd, the kubelet and podman on the same work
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

AGENTS ?= podherd kubelet podman
SAMPLES ?= 7
bench: bench-agents bench-binaries
	@for agent in $(AGENTS); do \
		echo "Measuring $$agent"; \
		$(call measure,(?i)Test$$agent,-samples $(SAMPLES) -pods $(or $(PODS),100) -window $(or $(WINDOW),30s)) || exit 1; \
	done
	@$(MAKE) --no-print-directory bench-report

bench-agents:
	@for agent in $(AGENTS); do case $$agent in \
		podherd) ;; \
		kubelet | podman) command -v $$agent >/dev/null || \
			{ echo "$$agent is not on the PATH: install it, or leave it out with AGENTS='...'" >&2; exit 1; } ;; \
		*) echo "unknown agent '$$agent' in AGENTS: choose from podherd, kubelet and podman" >&2; exit 1 ;; \
	esac; done

PLOT ?= docs/images/performance.svg
bench-report:
	@go run -tags $(TAGS) ./test/bench/render $(BENCH) '$(PLOT)'

bench-scale: bench-binaries
	@for pods in $(or $(PODS),50 500); do \
		echo "Measuring $$pods pods"; \
		$(call measure,TestScale,-pods $$pods -window $(or $(WINDOW),60s)) && cat $(BENCH)/scale-$$pods.md || exit 1; \
	done

bench-cluster: cluster-programs bench-binaries
	@rm -rf $(BENCH)/cluster && mkdir $(BENCH)/cluster
	@for agent in podherd kubelet; do \
		echo "Measuring $$agent"; \
		$(call measure,(?i)TestJoined$$agent,-pods $(or $(PODS),20) -window $(or $(WINDOW),30s)) || exit 1; \
	done
	@go run -tags $(TAGS) ./test/bench/render $(BENCH)/cluster

.PHONY: bench-idle
bench-idle: cluster-programs bench-binaries
	go build -tags $(TAGS) -o $(CACHE)/test/testserver ./test/internal/testserver
	@$(call measure,TestIdleWrites,-pods $(or $(PODS),5) -window $(or $(WINDOW),1h) -test.v)

MINUTES ?= 20
bench-churn: bench-binaries
	@echo "Churning for $(MINUTES) min; $(BENCH)/churn.md grows meanwhile"
	@rm -f $(BENCH)/churn.md
	@$(call measure,TestChurn,-minutes $(MINUTES)); code=$$?; cat $(BENCH)/churn.md; exit $$code
