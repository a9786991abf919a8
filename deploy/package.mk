# make install   run podherd as a service here      make uninstall  stop its pods and remove it
# make package   write a .deb into dist/            make test-vm    test both in a virtual machine
# docs/guides/install.md describes these.
# make bench-small   what 30 pods leave of a virtual machine with 256 MiB; see docs/internals/testing.md

.PHONY: install uninstall package vm-binaries test-vm bench-small

install: setup-service build
	$(AS_ROOT) deploy/install.sh install bin/podherd

uninstall:
	$(AS_ROOT) deploy/install.sh uninstall

package: setup-package build
	@deploy/debian/build.sh bin/podherd '$(VERSION)' dist

VM_IMAGE := .cache/vm/$(shell sha256sum test/vm/image.sh | cut -c 1-16)
$(VM_IMAGE):
	mkdir -p $(@D)
	$(AS_ROOT) rm -rf --one-file-system $(@D)/*
	$(AS_ROOT) test/vm/image.sh $@.new
	$(AS_ROOT) chown -R $$(id -u):$$(id -g) $@.new
	mv $@.new $@

vm-binaries: setup-test setup-vm setup-package build $(VM_IMAGE)
	go build -o .cache/vm/registry ./test/vm/registry
	go test -c -tags $(TAGS),vm -o .cache/vm/vm.test ./test/vm

VM_TEST = cd test/vm && $(AS_ROOT) $(CURDIR)/.cache/vm/vm.test -test.timeout 60m -test.v -checkout $(CURDIR) \
	-image "$(CURDIR)/$(VM_IMAGE)" -podherd "$(CURDIR)/bin/podherd"

# make test-vm RUN=TestPowerOff ARGS=-wait-timeout=1m
test-vm: vm-binaries cluster-programs
	$(VM_TEST) -test.run '$(RUN)' -test.skip '^TestSmallMachine$$' $(ARGS)

bench-small: vm-binaries
	$(VM_TEST) -test.run '^TestSmallMachine$$' -cpus=1 -wait-timeout=10m $(ARGS)
