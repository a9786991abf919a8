// Command informer runs client-go's informers in a pod, and prints what they are told.
//
// It follows the ConfigMaps with the label watched=yes, asking for protobuf, and the
// metadata of the TLS Secrets. It also prints how it got each first state.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

func main() {
	config := must(rest.InClusterConfig())
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return printer{next} })

	secrets := must(metadata.NewForConfig(config)).Resource(v1.SchemeGroupVersion.WithResource("secrets"))
	const ofTLS = "type=" + string(v1.SecretTypeTLS)
	go follow("secret", &metav1.PartialObjectMetadata{}, &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = ofTLS
			return secrets.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = ofTLS
			return secrets.Watch(ctx, options)
		},
	})

	scheme := runtime.NewScheme()
	if err := v1.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	typed := rest.CopyConfig(config)
	typed.APIPath, typed.GroupVersion, typed.NegotiatedSerializer = "/api", &v1.SchemeGroupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
	typed.ContentType = runtime.ContentTypeProtobuf
	follow("configmap", &v1.ConfigMap{}, cache.NewFilteredListWatchFromClient(must(rest.RESTClientFor(typed)), "configmaps", "default", func(options *metav1.ListOptions) {
		options.LabelSelector = "watched=yes"
	}))
}

func follow(kind string, example runtime.Object, source cache.ListerWatcher) {
	say := func(what string, object any) {
		fmt.Println(what, kind, must(cache.DeletionHandlingMetaNamespaceKeyFunc(object)))
	}
	informer := cache.NewSharedInformer(source, example, 0)
	must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { say("added", object) },
		UpdateFunc: func(_, object any) { say("updated", object) },
		DeleteFunc: func(object any) { say("deleted", object) },
	}))
	informer.RunWithContext(context.Background())
}

type printer struct{ next http.RoundTripper }

func (p printer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := p.next.RoundTrip(request)
	switch query := request.URL.Query(); {
	case err != nil || response.StatusCode != http.StatusOK:
	case query.Has("sendInitialEvents"):
		fmt.Println("streamed")
	case !query.Has("watch"):
		fmt.Println("listed")
	}
	return response, err
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
