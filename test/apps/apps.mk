# make test-apps [RUN=TestTraefik]: the field's real tools against podherd. docs/internals/testing.md describes it.

.PHONY: test-apps app-programs

# Debian's Prometheus is built without kubernetes_sd_configs.
APP_PACKAGES := prometheus=2.34.0 traefik=3.7.1 k9s=0.50.18 kubernetes-helm=4.2.0 kustomize=5.8.1
APP_PROGRAMS := prometheus traefik k9s helm kustomize
# setup.sh unpacks these into .cache/bin, unless they are installed.
DEBIAN_APP_PROGRAMS := promtool sshd

# APPS=/prefix uses the programs in /prefix/bin instead.
APPS ?= $(CACHE)/apps
$(CACHE)/apps: test/apps/apps.mk
	@command -v micromamba >/dev/null || { \
		echo "These programs come from conda-forge: install micromamba, or set APPS to a folder whose bin has $(APP_PROGRAMS)" >&2; exit 1; }
	rm -rf $@
	micromamba create -q -y -p $@ --override-channels -c conda-forge $(APP_PACKAGES) || { rm -rf $@; exit 1; }

# They are linked or copied into the checkout, because a node hides /tmp and more.
app-programs: setup-apps sample-device-plugin | $(APPS)
	@mkdir -p $(CACHE)/test/apps
	@for from in $(APP_PROGRAMS:%='$(APPS)'/bin/%) $(DEBIAN_APP_PROGRAMS:%="$$(command -v %)"); do \
		to=$(CACHE)/test/apps/$${from##*/}; \
		[ "$$from" -ef $$to ] || ln -Lf "$$from" $$to 2>/dev/null || install -C "$$from" $$to || exit 1; \
	done
	CGO_ENABLED=0 go build -o $(CACHE)/test/apps/informer ./test/internal/informer

test-apps: app-programs test-binaries
	go test -c -tags $(TAGS),root,apps -o $(CACHE)/test/apps.test ./test/apps
	$(AS_ROOT) $(CACHE)/test/apps.test -checkout $(CURDIR) -containerd $(or $(CONTAINERD),system) \
		-test.parallel 3 -test.run '$(RUN)' -test.timeout 20m $(ARGS)
