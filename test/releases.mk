# make test-upgrade   upgrade a running node from each release      make lint-api   compare the Go API with each
# test/releases.txt lists the releases, and docs/internals/testing.md describes both checks.

.PHONY: test-upgrade lint-api

RELEASES := $(shell awk '/^[0-9]/ {print $$2}' test/releases.txt)
ifeq ($(RELEASES),)
$(error test/releases.txt lists no release)
endif
RELEASE_SOURCES := $(RELEASES:%=$(CACHE)/releases/%/source)
RELEASE_BINARIES := $(RELEASES:%=$(CACHE)/releases/%/podherd)

$(RELEASE_SOURCES): $(CACHE)/releases/%/source:
	@git cat-file -e '$*^{commit}' 2>/dev/null || { \
		echo "The released commit $* is not in this checkout's history. In a shallow clone, run: git fetch --unshallow" >&2; exit 1; }
	rm -rf $@.new && mkdir -p $@.new
	git archive -o $@.tar $* && tar -x -f $@.tar -C $@.new && rm $@.tar
	mv $@.new $@

# Without -buildvcs=false, Go would stamp the binary with the commit of the checkout around it.
$(RELEASE_BINARIES): $(CACHE)/releases/%/podherd: | $(CACHE)/releases/%/source
	go build -C $(@D)/source -buildvcs=false -tags $(TAGS) -ldflags '-X main.version=$*' -o $@ ./cmd/podherd

test-upgrade: test-binaries $(RELEASE_BINARIES)
	go test -c -tags $(TAGS),root,upgrade -o $(CACHE)/test/upgrade.test ./test/e2e
	@grep '^[0-9]' test/releases.txt | while read -r format commit; do \
		echo "Upgrade from $$commit"; \
		$(AS_ROOT) $(CACHE)/test/upgrade.test -checkout $(CURDIR) -containerd $(or $(CONTAINERD),system) \
			-test.run '^TestUpgrade$$' -test.timeout 10m -release $$commit -format $$format $(ARGS) </dev/null || exit 1; \
	done

# It is a module of its own, which ./... does not reach, so it is checked whenever it is built.
$(CACHE)/bin/apidiff: $(wildcard test/apidiff/*)
	cd test/apidiff && go vet . && go test . && go build -o $@ .

lint-api: $(CACHE)/bin/apidiff $(RELEASE_SOURCES)
	@for commit in $(RELEASES); do \
		echo "apidiff against $$commit"; \
		GOFLAGS="$$GOFLAGS -tags=$(TAGS)" $(CACHE)/bin/apidiff $(CACHE)/releases/$$commit/source . || exit 1; \
	done
