# make differential [PODS=300] [SEED=1]: the same random pods on podherd and on the kubelet found on PATH.

SEED ?= 1
DIFFERENTIAL = $(AS_ROOT) $(CACHE)/differential/test -checkout $(CURDIR) -seed $(SEED) -pods $(or $(PODS),300) -test.timeout 0 $(ARGS)

.PHONY: differential
differential: setup-test
	@command -v kubelet >/dev/null || { echo 'make differential needs kubelet 1.34 on PATH' >&2; exit 1; }
	rm -rf $(CACHE)/differential/records && mkdir -p $(CACHE)/differential/records
	go build -tags $(TAGS) -o $(CACHE)/differential/ ./cmd/podherd ./test/differential/internal/recorder
	go test -c -tags $(TAGS),root -o $(CACHE)/differential/test ./test/differential
	$(DIFFERENTIAL) -test.run '^TestRunOn' -test.parallel 2
	$(DIFFERENTIAL) -test.run '^TestSameBehaviour$$' -test.v
