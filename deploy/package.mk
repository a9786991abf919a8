# make install   run podherd as a service here      make uninstall  stop its pods and remove it
# make package   write a .deb into dist/            make test-vm    test both in a virtual machine
# docs/guides/install.md describes these.

.PHONY: install uninstall package test-vm

install: setup-service build
	$(AS_ROOT) deploy/install.sh install bin/podherd

uninstall:
	$(AS_ROOT) deploy/install.sh uninstall

package: setup-package build
	@deploy/debian/build.sh bin/podherd '$(VERSION)' dist

# Root builds the machine's image; the tests and QEMU run as the calling user.
VM_IMAGE := .cache/vm/$(shell sha256sum test/vm/image.sh | cut -c 1-16)
$(VM_IMAGE):
	mkdir -p $(@D)
	$(AS_ROOT) rm -rf --one-file-system $(@D)/*
	$(AS_ROOT) test/vm/image.sh $@.new
	$(AS_ROOT) chown -R $$(id -u):$$(id -g) $@.new
	mv $@.new $@

# make test-vm RUN=TestPowerOff ARGS=-wait-timeout=1m
test-vm: setup-vm setup-package build $(VM_IMAGE)
	go test -tags $(TAGS),vm -count 1 -timeout 60m -v -run '$(RUN)' ./test/vm \
		-image "$(CURDIR)/$(VM_IMAGE)" -podherd "$(CURDIR)/bin/podherd" $(ARGS)
