# make conformance [FOCUS=REGEX]   Kubernetes' own e2e tests on a joined podherd
# make conformance-list            which of them run, and why the others do not
# docs/internals/testing.md describes these.

.PHONY: conformance conformance-list conformance-binaries

CONFORMANCE := $(CACHE)/conformance

# These are 2,000 packages whose speed does not matter, so they are built without optimisation.
UNOPTIMISED := -buildvcs=false '-gcflags=all=-N -l -dwarf=false' '-ldflags=-s -w'
$(CONFORMANCE)/upstream.test: export GOFLAGS :=
$(CONFORMANCE)/upstream.test: $(wildcard test/conformance/upstream/*)
	mkdir -p $(@D)
	cd test/conformance/upstream && go build $(UNOPTIMISED) -o $(@D)/ tool
	cd test/conformance/upstream && porter=$$(go list -f '{{.Dir}}' k8s.io/kubernetes/test/images/agnhost/porter) && \
		install -m 644 "$$porter/localhost.crt" "$$porter/localhost.key" $(@D)
	cd test/conformance/upstream && go test -c -vet=off $(UNOPTIMISED) -o $@ .

conformance-binaries: setup-conformance $(CONFORMANCE)/upstream.test
	go test -c -tags $(TAGS),root,cluster -o $(CONFORMANCE)/conformance.test ./test/conformance

# Through the environment, so that neither make nor the shell reads the pattern.
conformance conformance-list: export CONFORMANCE_FOCUS := $(value FOCUS)
RUN_CONFORMANCE = $(AS_ROOT) $(CONFORMANCE)/conformance.test -checkout $(CURDIR) -test.timeout 0 -focus "$$CONFORMANCE_FOCUS" $(ARGS)

conformance: cluster-programs conformance-binaries $(KUBECTL) $(if $(PODHERD),,build) $(if $(filter newest,$(CONTAINERD)),$(NEWEST)/containerd)
	install -D -C $(KUBECTL) $(CACHE)/test/kubectl
	install '$(or $(PODHERD),bin/podherd)' $(CONFORMANCE)/podherd
	@rm -f $(CONFORMANCE)/results.txt
	@echo "Running; $(CONFORMANCE)/upstream.log grows meanwhile"
	@$(RUN_CONFORMANCE) -test.run '^TestConformance$$' -containerd $(or $(CONTAINERD),system); code=$$?; \
		[ ! -e $(CONFORMANCE)/results.txt ] || grep -v '^passed' $(CONFORMANCE)/results.txt; exit $$code

conformance-list: conformance-binaries
	@$(RUN_CONFORMANCE) -test.run '^TestList$$' && cat $(CONFORMANCE)/list.txt
