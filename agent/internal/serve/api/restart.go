package api

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/source/workloads/controller"
)

// restartable lets a kind take the one patch that contradicts no file: that of "kubectl rollout restart".
func restartable[T storedObject[T]](workloads *controller.Controller, k *resource[T, T]) *resource[T, T] {
	k.patch = func(_ context.Context, before, after T) (T, error) {
		at, expected := desired.Template(after).Annotations[desired.RestartAnnotation], before.DeepCopy()
		metav1.SetMetaDataAnnotation(&desired.Template(expected).ObjectMeta, desired.RestartAnnotation, at)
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
