package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/describe"
)

func emptyWorkload(k kind) metav1.Object {
	return map[kind]metav1.Object{
		deployments: &appsv1.Deployment{}, replicaSets: &appsv1.ReplicaSet{}, statefulSets: &appsv1.StatefulSet{},
		daemonSets: &appsv1.DaemonSet{}, jobs: &batchv1.Job{}, cronJobs: &batchv1.CronJob{},
	}[k]
}

func describeWorkloads(cmd *cobra.Command, k kind, names []string, o *getOptions) (missing error) {
	ctx, agent, query := cmd.Context(), connect(cmd), client.Query{Resource: k.plural, Namespace: o.scope(), Labels: o.labels}
	var found []json.RawMessage
	for _, name := range names {
		page, err := agent.Get(ctx, query, name)
		found, missing = append(found, page.Items...), errors.Join(missing, err)
	}
	if len(names) == 0 {
		page, err := agent.List(ctx, query)
		if found, missing = page.Items, err; err == nil && len(found) == 0 {
			cmd.PrintErrln(noneFound(o.scope()))
		}
	}
	for i, text := range found {
		object := emptyWorkload(k)
		if err := json.Unmarshal(text, object); err != nil {
			return err
		}
		own, podsErr := podsOf(ctx, agent, k, object.GetNamespace(), object.GetName())
		history, err := agent.Events(ctx, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), UID: object.GetUID()}})
		if err := errors.Join(podsErr, err); err != nil {
			return err
		}
		if i > 0 {
			fmt.Fprint(cmd.OutOrStdout(), "\n\n")
		}
		if err := describe.Workload(cmd.OutOrStdout(), object, own, history, time.Now()); err != nil {
			return err
		}
	}
	return missing
}
