package api

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/workloads/controller"
	"podherd/agent/internal/source/workloads/rules"
)

// restartable lets a kind take the one patch that contradicts no file: that of "kubectl rollout restart".
func restartable[T storedObject[T]](workloads *controller.Controller, k *resource[T, T]) *resource[T, T] {
	k.patch = func(_ context.Context, before, after T) (T, error) {
		at, expected := manifest.Template(after).Annotations[rules.RestartAnnotation], before.DeepCopy()
		metav1.SetMetaDataAnnotation(&manifest.Template(expected).ObjectMeta, rules.RestartAnnotation, at)
		if at == "" || !equality.Semantic.DeepEqual(expected, after) {
			return after, errContradictsFile
		}
		_, err := workloads.Restart(controller.Name{Kind: strings.ToLower(k.kind.Kind), Namespace: before.GetNamespace(), Name: before.GetName()}, at)
		if now, ok := k.store.Get(before.GetNamespace(), before.GetName()); ok {
			after = now
		}
		return after, err
	}
	return k
}
