package csi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// nodeTimeout bounds a write of the Node's status.
const nodeTimeout = 5 * time.Second

// objectsOf leaves out the attachment.
func (w *volume) objectsOf(ctx context.Context, r request) (o objects, err error) {
	if driver, err := w.cfg.Client.CSIDrivers().Get(ctx, w.record.Driver); err == nil {
		o.driver = driver.Spec
	} else if !apierrors.IsNotFound(err) {
		return o, fmt.Errorf("get CSIDriver %q: %w", w.record.Driver, err)
	}
	if r.Inline != nil {
		o.volume = inlineVolume(r)
		return o, nil
	}
	volume, err := w.cfg.Client.Volumes().Get(ctx, r.PersistentVolume)
	if err != nil {
		return o, fmt.Errorf("get PersistentVolume %q: %w", r.PersistentVolume, err)
	}
	if o.volume = volume.Spec; o.volume.CSI == nil || o.volume.ClaimRef == nil || (volumeID{o.volume.CSI.Driver, o.volume.CSI.VolumeHandle}) != w.record.volumeID {
		return o, fmt.Errorf("PersistentVolume %q is no longer the one that the pod's claim was bound to", volume.Name)
	}
	return o, nil
}

// awaitAttachment first has the Node say that the volume is in use. Only after that can an attachment be trusted to stay.
func (w *volume) awaitAttachment(ctx context.Context) (map[string]string, error) {
	if !w.nodeWritten {
		w.record.InUse = true
		if err := w.save(); err != nil {
			return nil, err
		}
		if err := w.writeNode(ctx); err != nil {
			return nil, waiting{fmt.Errorf("add the volume to the Node's volumesInUse: %w", err)}
		}
		w.nodeWritten = true
	}
	name, node := w.record.uniqueName(), w.cfg.Node()
	listed := node != nil && slices.Contains(node.Status.VolumesInUse, name) &&
		slices.ContainsFunc(node.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return v.Name == name })
	attachment, err := w.attachment(ctx)
	switch {
	case err == nil && attachment.Status.AttachError != nil && !attachment.Status.Attached:
		return nil, fmt.Errorf("CSI driver %s failed to attach it: %s", w.record.Driver, attachment.Status.AttachError.Message)
	case !listed || err == nil && (!attachment.Status.Attached || attachment.DeletionTimestamp != nil):
		return nil, waiting{fmt.Errorf("it is not attached to this node yet; see VolumeAttachment %s", w.record.attachmentName(w.cfg.NodeName))}
	case err != nil:
		return nil, err
	}
	return attachment.Status.AttachmentMetadata, nil
}

func (w *volume) attachment(ctx context.Context) (*storagev1.VolumeAttachment, error) {
	attachment, err := w.cfg.Client.Attachments().Get(ctx, w.record.attachmentName(w.cfg.NodeName))
	if err != nil {
		return nil, fmt.Errorf("get its VolumeAttachment: %w", err)
	}
	return attachment, nil
}

func (w *volume) writeNode(ctx context.Context) error {
	if w.cfg.Client == nil {
		return errors.New("the node has left the cluster")
	}
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	return w.cfg.WriteNode(ctx)
}

// secrets never returns nil without an error.
func (w *volume) secrets(ctx context.Context, ref *v1.SecretReference) (map[string]string, error) {
	values := map[string]string{}
	if ref == nil {
		return values, nil
	}
	secret, err := w.cfg.Client.Secrets(ref.Namespace).Get(ctx, ref.Name)
	if err != nil {
		return nil, fmt.Errorf("get the driver's Secret %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	for key, value := range secret.Data {
		values[key] = string(value)
	}
	return values, nil
}

// tokensOf returns the JSON of the pod's tokens by audience. Each is used for 80% of its life.
func (w *volume) tokensOf(ctx context.Context, u *use, wanted []storagev1.TokenRequest) (string, error) {
	all, kept := map[string]authenticationv1.TokenRequestStatus{}, map[string]*authenticationv1.TokenRequest{}
	for _, want := range wanted {
		token := u.tokens[want.Audience]
		if token == nil || time.Until(token.Status.ExpirationTimestamp.Time) < time.Duration(*token.Spec.ExpirationSeconds)*time.Second/5+refreshPeriod {
			token = &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
				ExpirationSeconds: want.ExpirationSeconds,
				BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: u.Pod.Name, UID: u.Pod.UID},
			}}
			if want.Audience != "" {
				token.Spec.Audiences = []string{want.Audience}
			}
			var err error
			if token, err = w.cfg.Client.Tokens(u.Pod.Namespace, u.Pod.ServiceAccount).Create(ctx, token); err != nil {
				return "", fmt.Errorf("get a token for the audience %q: %w", want.Audience, err)
			}
		}
		if all[want.Audience] = token.Status; token.Spec.ExpirationSeconds != nil {
			kept[want.Audience] = token
		}
	}
	u.tokens = kept
	text, err := json.Marshal(all)
	return string(text), err
}
