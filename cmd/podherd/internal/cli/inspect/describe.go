package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	networking "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/describe"
	"podherd/cmd/podherd/internal/kind"
)

func newDescribeCommand() *cobra.Command {
	var o getOptions
	known := append(kind.Set{kind.Pod, kind.Service, kind.EndpointSlice, kind.Ingress, kind.IngressClass, kind.Secret}, kind.PodOwners...)
	known = append(known, kind.Access...)
	cmd := &cobra.Command{
		Use:   "describe TYPE [NAME...]",
		Short: "Show an object in detail, with its events",
		Long:  "Show objects in detail, with their events. A pod that was removed recently can still be named.\nTYPE is one of:\n" + known.Help(),
		Example: `  podherd describe pod web
  podherd describe pods -l app=shop`,
		ValidArgs: known.Plurals(),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			k, names, err := o.parse(args, known)
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			return describeObjects(cmd, o.query(k), names)
		},
	}
	o.addFlags(cmd)
	return cmd
}

func describeObjects(cmd *cobra.Command, query client.Query, names []string) error {
	ctx, c := cmd.Context(), cli.Connect(cmd)
	objects, notFound, err := getEach(names, func(name string) (metav1.Object, error) {
		if query.Kind == kind.Pod {
			return cli.FindPod(cmd, c, query.Namespace, name)
		}
		text, err := client.Get[json.RawMessage](ctx, c, query, name)
		if err != nil {
			return nil, err
		}
		return decode(query.Kind, *text)
	})
	if len(names) == 0 {
		if objects, err = listObjects(ctx, c, query); err == nil && len(objects) == 0 {
			cmd.PrintErrln(noneFound(query.Namespace))
		}
	}
	if err != nil {
		return err
	}
	for i, object := range objects {
		if i > 0 {
			fmt.Fprint(cmd.OutOrStdout(), "\n\n")
		}
		if err := describeObject(ctx, c, cmd.OutOrStdout(), query.Kind, object); err != nil {
			return err
		}
	}
	return notFound
}

func listObjects(ctx context.Context, c *client.Client, query client.Query) ([]metav1.Object, error) {
	items, err := client.List[json.RawMessage](ctx, c, query)
	objects := make([]metav1.Object, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		objects[i], err = decode(query.Kind, items[i])
	}
	return objects, err
}

func decode(k kind.Kind, text json.RawMessage) (metav1.Object, error) {
	object := map[kind.Kind]metav1.Object{
		kind.Pod: &v1.Pod{}, kind.Service: &v1.Service{}, kind.EndpointSlice: &discovery.EndpointSlice{},
		kind.Deployment: &appsv1.Deployment{}, kind.ReplicaSet: &appsv1.ReplicaSet{}, kind.StatefulSet: &appsv1.StatefulSet{},
		kind.DaemonSet: &appsv1.DaemonSet{}, kind.Job: &batchv1.Job{}, kind.CronJob: &batchv1.CronJob{},
		kind.Ingress: &networking.Ingress{}, kind.IngressClass: &networking.IngressClass{}, kind.Secret: &v1.Secret{},
		kind.ServiceAccount: &v1.ServiceAccount{}, kind.Role: &rbacv1.Role{}, kind.RoleBinding: &rbacv1.RoleBinding{},
		kind.ClusterRole: &rbacv1.ClusterRole{}, kind.ClusterRoleBinding: &rbacv1.ClusterRoleBinding{},
	}[k]
	return object, json.Unmarshal(text, object)
}

// describeObject fetches what is shown with an object: its events, and its endpoints or pods.
func describeObject(ctx context.Context, c *client.Client, w io.Writer, k kind.Kind, object metav1.Object) error {
	switch object := object.(type) { // these have no events
	case *discovery.EndpointSlice:
		return describe.EndpointSlice(w, object)
	case *v1.ServiceAccount, *rbacv1.Role, *rbacv1.RoleBinding, *rbacv1.ClusterRole, *rbacv1.ClusterRoleBinding:
		return describe.Access(w, object)
	case *v1.Secret:
		return describe.Secret(w, object)
	case *networking.IngressClass:
		return describe.IngressClass(w, object)
	case *networking.Ingress:
		services, servicesErr := client.List[v1.Service](ctx, c, client.Query{Kind: kind.Service, Namespace: object.Namespace})
		endpoints, err := client.List[discovery.EndpointSlice](ctx, c, client.Query{Kind: kind.EndpointSlice, Namespace: object.Namespace})
		if err = cmp.Or(servicesErr, err); err != nil {
			return err
		}
		return describe.Ingress(w, object, services, endpoints)
	}
	events, err := c.Events(ctx, object)
	if err != nil {
		return err
	}
	switch object := object.(type) {
	case *v1.Pod:
		return describe.Pod(w, object, events, time.Now())
	case *v1.Service:
		query := client.Query{Kind: kind.EndpointSlice, Namespace: object.Namespace, Labels: discovery.LabelServiceName + "=" + object.Name}
		endpoints, err := client.List[discovery.EndpointSlice](ctx, c, query)
		if err != nil {
			return err
		}
		return describe.Service(w, object, endpoints, events, time.Now())
	}
	pods, err := cli.Owned[*v1.Pod](ctx, c, cli.Ref{Kind: k, Namespace: object.GetNamespace(), Name: object.GetName()}, kind.Pod)
	if err != nil {
		return err
	}
	return describe.Workload(w, object, pods, events, time.Now())
}
