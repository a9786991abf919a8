# The sample device plugin of Kubernetes' own tests, unchanged.
#
# Its package also holds the kubelet's side of the API, which would take minutes to compile. So only the
# files that it needs are built, as a module with podherd's dependencies, which are compiled already.

.PHONY: sample-device-plugin

SAMPLE_PLUGIN_FILES := test/images/sample-device-plugin/sampledeviceplugin.go \
	$(patsubst %,pkg/kubelet/cm/devicemanager/plugin/v1beta1/%.go,api client stub)

sample-device-plugin: $(CACHE)/test/sample-device-plugin
$(CACHE)/test/sample-device-plugin: test/sample-device-plugin/go.mod
	rm -rf $@.src && mkdir -p $@.src
	cd test/sample-device-plugin && go mod download k8s.io/kubernetes && cd "$$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)" && \
		cp --parents --no-preserve=mode $(SAMPLE_PLUGIN_FILES) $@.src
	sed 's|^module .*|module k8s.io/kubernetes|' go.mod >$@.src/go.mod && cp go.sum $@.src
	cd $@.src && go build -tags $(TAGS) -o $@ ./test/images/sample-device-plugin
	rm -rf $@.src
