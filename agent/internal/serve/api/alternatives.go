package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// sentMetadata reads the metadata of an object in JSON or protobuf. It is empty for anything else.
func sentMetadata(body []byte) metav1.ObjectMeta {
	var sent metav1.PartialObjectMetadata
	var envelope runtime.Unknown
	if encoded, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00")); !isProtobuf {
		_ = json.Unmarshal(body, &sent)
	} else if envelope.Unmarshal(encoded) == nil {
		_ = sent.Unmarshal(envelope.Raw)
	}
	return sent.ObjectMeta
}

// alternative names the command of podherd that does what a refused write was for, or returns "". sent is a new object's.
func alternative(r *http.Request, plural string, sent metav1.ObjectMeta) string {
	namespace := ""
	if name := r.PathValue("namespace"); name != metav1.NamespaceDefault {
		namespace = " -n " + name
	}
	switch owner := metav1.GetControllerOf(&sent); {
	case plural == "pods" && r.PathValue("part") == "ephemeralcontainers":
		return fmt.Sprintf(`pods get no ephemeral containers: "podherd debug %s%s --image IMAGE" opens a shell with this pod's network and volumes`, r.PathValue("name"), namespace)
	case plural == "pods" && strings.HasSuffix(r.Header.Get("Kubectl-Command"), " debug"):
		return fmt.Sprintf(`objects come only from files: "podherd debug POD%s --image IMAGE" opens a shell with a pod's network and volumes`, namespace)
	case plural == "jobs" && owner != nil && owner.Kind == "CronJob":
		return fmt.Sprintf(`objects come only from files: "podherd run cronjob/%s%s" runs that CronJob now`, owner.Name, namespace)
	}
	return ""
}

// refuseWithAlternative returns nil if podherd has no command for the purpose.
func (k *resource[S, O]) refuseWithAlternative(r *http.Request, sent metav1.ObjectMeta) error {
	if instead := alternative(r, k.plural, sent); instead != "" {
		return apierrors.NewForbidden(k.groupResource(), sent.Name, errors.New(instead))
	}
	return nil
}
