# make run         try podherd on an example pod    make build   write bin/podherd
# make test-unit   the unit tests, without root     make lint    gofmt, go vet, golangci-lint, apidiff
# make test        also races, the simulation and real containerd
# docs/internals/testing.md describes these and the slower targets.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
GOLANGCI_VERSION := 2.12.2

# grpcnotrace keeps gRPC's debug pages, and html/template with them, out of the binary.
TAGS := grpcnotrace
# Tests that need root or a VM are behind these tags, so a plain `go test ./...` needs neither.
ALL_TAGS := $(TAGS),root,upgrade,vm,cluster,metricsserver,csikubelet,apps

CACHE := $(CURDIR)/.cache
export PATH := $(CACHE)/bin:$(PATH):/usr/sbin:/sbin
export CGO_ENABLED := 0
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := $(SUDO) env "PATH=$(PATH)"

.PHONY: build run lint test test-all test-unit test-race test-simulation test-containerd test-newest-containerd
.PHONY: test-crun test-binaries soak simulate fuzz docs clean
.NOTPARALLEL:

# Most of the agent's memory is its own program, which is smaller with inlining only in the standard library.
# Without it, the linker cannot drop OpenTelemetry's unused tables, and netlink allocates 64 KiB for every answer.
INLINED := std go.opentelemetry.io/... github.com/vishvananda/netlink/nl
SMALL := -gcflags=all=-l $(foreach packages,$(INLINED),-gcflags=$(packages)=)
# The linker drops an unused map only if it is large. This lets it drop all of those that hold the API types' documentation.
SMALL += $(foreach packages,k8s.io/api/... k8s.io/apimachinery/pkg/apis/...,'-gcflags=$(packages)=-l -d=wrapglobalmapctl=2')
# On amd64, Go aligns functions to 32 bytes, and on the others to 16 or less.
ALIGN = $(if $(filter amd64,$(or $(GOARCH),$(shell go env GOARCH))),-funcalign=16)
build:
	go build -tags $(TAGS) $(SMALL) -ldflags '$(ALIGN) -X main.version=$(VERSION)' -o bin/podherd ./cmd/podherd

run: setup-run build
	@exec $(AS_ROOT) deploy/demo/run.sh $(CURDIR)/bin/podherd

setup-%:
	@deploy/setup.sh $*

# This build is slow; GOLANGCI=/path/to/golangci-lint uses that one instead.
GOLANGCI ?= $(CACHE)/bin/golangci-lint-$(GOLANGCI_VERSION)
$(CACHE)/bin/golangci-lint-$(GOLANGCI_VERSION):
	GOBIN=$(CACHE)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)
	mv $(CACHE)/bin/golangci-lint $@

# The linter stores findings by content but with absolute paths, where it later looks for their nolint comments.
# So a cache serves one checkout, and only while that stays where it is.
lint: export GOLANGCI_LINT_CACHE := $(CACHE)/lint$(CURDIR)
lint: $(GOLANGCI) lint-api lint-arm
	@unformatted=$$(gofmt -l $$(go list -tags $(ALL_TAGS) -f '{{.Dir}}' ./...) test/apidiff | sort -u); \
		if [ -n "$$unformatted" ]; then echo "Run gofmt -w on:"; echo "$$unformatted"; exit 1; fi
	go vet -tags $(ALL_TAGS) ./...
	$(GOLANGCI) run --build-tags $(ALL_TAGS) ./...

test: test-unit test-race test-simulation test-containerd
test-all: test test-newest-containerd test-crun test-upgrade

PACKAGES ?= ./...
UNIT := -vet=off -tags $(TAGS) -skip '^TestSimulation$$' $(PACKAGES)
test-unit:
	go test -timeout 5m $(UNIT)

test-race: setup-test
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race -timeout 5m $(UNIT)

# The race detector would make this fifteen times slower; a unit test runs a few scenarios under it.
test-simulation:
	go test -vet=off -tags $(TAGS) -run '^TestSimulation$$' ./agent/internal/pods/worker
	go test -vet=off -tags $(TAGS) -run '^TestSimulation$$' ./agent/internal/status/cluster -histories 300

NEWEST := $(CACHE)/containerd
$(NEWEST)/containerd: test/containerd/go.mod
	cd test/containerd && GOBIN=$(NEWEST) go install -tags no_btrfs,no_devmapper,no_zfs,$(TAGS) tool
	touch $@

# This build is slow; KUBECTL=/path/to/kubectl uses that one instead. After changing test/kubectl, make clean.
KUBECTL ?= $(CACHE)/bin/kubectl
$(CACHE)/bin/kubectl:
	cd test/kubectl && go build -o $@ -ldflags "-X k8s.io/component-base/version.gitVersion=$$(go list -m -f '{{.Version}}' k8s.io/kubectl | sed s/^v0/v1/)" .

# Everything is built by the calling user; only the finished test binary runs as root.
test-binaries: setup-test $(NEWEST)/containerd $(KUBECTL)
	install -D -C $(KUBECTL) $(CACHE)/test/kubectl
	CGO_ENABLED=1 go build -race -tags $(TAGS) -o $(CACHE)/test/podherd ./cmd/podherd
	go build -tags $(TAGS) -o $(CACHE)/test/testserver ./test/internal/testserver
	go test -c -tags $(TAGS),root -o $(CACHE)/test/e2e.test ./test/e2e

# make test-containerd RUN=TestStopOrder CONTAINERD=newest ARGS=-test.v
RUN ?= .
E2E = $(AS_ROOT) $(CACHE)/test/e2e.test -checkout $(CURDIR) -test.parallel 8 $(ARGS)

test-containerd: test-binaries
	$(E2E) -containerd $(or $(CONTAINERD),system) -test.run '$(RUN)' -test.timeout 20m

# These ask nothing of containerd that the other tests do not, so one version of it is enough for them.
SYSTEM_ONLY := ^Test(Admission|ANodeInherits|Apply|AtomicApply|BadFiles|CommandLine|Demo|Deployment|Edits|FinishedJob|HelmHooks|Kubectl|OnlyOur|OwnCNI|PodsRead|PodsThatThePlugins|RareFields|Rollouts|Service|TheShop|TheLinker|Timeline|WhatControllers|Why|Workloads)

test-newest-containerd: test-binaries
	$(E2E) -containerd newest -test.skip '$(SYSTEM_ONLY)' -test.timeout 20m

ON_CRUN := ^Test(TheOCIRuntime.*|StartOrder|StopOrder|Probe(Kinds|Verdicts)|RestartPolicies|Sessions(LeaveNothing)?|SecurityContext|Resources|AgentRestartDisturbsNothing|AgentKilledDuringStart|CrashWhileAContainerIsLaunched|SharedShims|SandboxesOutsideTheMountTable)$$

test-crun: setup-crun test-binaries
	$(E2E) -containerd $(or $(CONTAINERD),system) -oci-runtime crun -test.run '$(if $(filter .,$(RUN)),$(ON_CRUN),$(RUN))' -test.timeout 20m

KILLS ?= 200
soak: test-binaries
	@for which in $(or $(CONTAINERD),system newest); do \
		echo "Soak on the $$which containerd"; \
		$(E2E) -containerd $$which -test.run '^TestSoak$$' -kills $(KILLS) -test.v -test.timeout 0 || exit 1; \
	done

simulate:
	go test -tags $(TAGS) ./agent/internal/pods/worker -run TestSimulation -scenarios 1000000 -timeout 0
	go test -tags $(TAGS) ./agent/internal/status/cluster -run TestSimulation -histories 20000 -timeout 0

FUZZTIME ?= 1m
fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' agent cmd lifecycle probes runtime | \
	while IFS=: read -r file target; do \
		go test -tags $(TAGS) "./$${file%/*}" -run '^$$' -fuzz "^$${target#func }\$$" -fuzztime $(FUZZTIME) || exit 1; \
	done

docs:
	go test -tags $(TAGS) ./agent/internal/source/manifest -run TestFieldsPage -update

clean:
	rm -rf bin dist .cache

include test/releases.mk
include test/arm.mk
include deploy/package.mk
include test/sample-device-plugin/plugin.mk
include test/apps/apps.mk
include test/cluster/cluster.mk
include test/conformance/conformance.mk
include test/bench/bench.mk
include test/differential/differential.mk
