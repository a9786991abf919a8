# make test-arm   the unit tests of 32-bit and 64-bit ARM, emulated      make lint-arm   type-check 32-bit ARM
# docs/internals/testing.md describes both.

.PHONY: test-arm lint-arm

# make test-arm ARCHES=arm PACKAGES=./lifecycle/...
ARCHES ?= arm arm64
test-arm: setup-arm
	@for arch in $(ARCHES); do \
		echo "Unit tests on $$arch"; \
		qemu=$$(command -v qemu-$$(echo $$arch | sed s/arm64/aarch64/)) || { echo "No emulator for $$arch" >&2; exit 1; }; \
		GOARCH=$$arch PODHERD_TEST_EMULATOR=$$qemu go test -exec $$qemu -timeout 30m $(UNIT) || exit 1; \
	done

lint-arm:
	go build -o $(CACHE)/bin/typecheck ./test/typecheck
	GOARCH=arm $(CACHE)/bin/typecheck $(TAGS) ./...
