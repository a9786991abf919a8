package podconfig

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// File is one file of a volume.
type File struct {
	Data []byte
	Mode fs.FileMode
	User int
}

// Files is the content of a volume, by path.
type Files map[string]File

// Files returns what a volume should hold. A later source wins over an earlier one.
func (s Sources) Files(volume *v1.ProjectedVolumeSource) (Files, error) {
	p := projector{volume: volume, files: Files{}}
	for _, source := range volume.Sources {
		var err error
		if from := source.ConfigMap; from != nil {
			o, missing := s.configMap(from.Name, from.Optional, true)
			err = cmp.Or(missing, p.addKeys(o, from.Items, from.Optional))
		} else if from := source.Secret; from != nil {
			o, missing := s.secret(from.Name, from.Optional)
			err = cmp.Or(missing, p.addKeys(o, from.Items, from.Optional))
		} else if from := source.DownwardAPI; from != nil {
			err = p.addFields(s, from.Items)
		} else if s.Token != nil {
			err = p.addFromCluster(s, source)
		}
		if err != nil {
			return nil, err
		}
	}
	return p.files, nil
}

type projector struct {
	volume *v1.ProjectedVolumeSource
	files  Files
	size   int // of all that was added
}

// maxVolumeSize bounds one volume's files, since a few lines can name a large value many times.
const maxVolumeSize = 32 << 20

func (p *projector) add(name string, data []byte, mode *int32, user *int64) error {
	if p.size += len(data); p.size > maxVolumeSize {
		return errors.New("the volume's files are larger than 32 MiB in all")
	}
	p.files[path.Clean(name)] = File{
		Data: data,
		Mode: fs.FileMode(*cmp.Or(mode, p.volume.DefaultMode, new(v1.ProjectedVolumeSourceDefaultMode))) & fs.ModePerm,
		User: int(*cmp.Or(user, p.volume.DefaultUser, new(int64))),
	}
	return nil
}

// addFromCluster adds a source that needs an API server.
func (p *projector) addFromCluster(s Sources, source v1.VolumeProjection) error {
	switch from := source.ServiceAccountToken; {
	case source.ClusterTrustBundle != nil:
		return errors.New("podherd does not support the projected source clusterTrustBundle")
	case source.PodCertificate != nil:
		return errors.New("podherd does not support the projected source podCertificate")
	case from != nil:
		token, err := s.Token(from)
		if err != nil {
			return notKnownError{err}
		}
		// Where it is clear who will read it, nobody else may. An fsGroup then adds its own access.
		var mode *int32
		user := cmp.Or(from.User, p.volume.DefaultUser, commonUser(&s.Pod.Spec))
		if security := s.Pod.Spec.SecurityContext; user != nil || security != nil && security.FSGroup != nil {
			mode = new(int32(0o600))
		}
		return p.add(from.Path, []byte(token), mode, user)
	}
	return nil
}

// commonUser returns the runAsUser that all containers have, or nil. An ephemeral one has no say.
func commonUser(spec *v1.PodSpec) (common *int64) {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		user := cmp.Or(cmp.Or(c.SecurityContext, &v1.SecurityContext{}).RunAsUser, cmp.Or(spec.SecurityContext, &v1.PodSecurityContext{}).RunAsUser)
		if user == nil || common != nil && *common != *user {
			return nil
		}
		common = user
	}
	return common
}

func (p *projector) addKeys(o object, items []v1.KeyToPath, optional *bool) error {
	if len(items) == 0 {
		for key, data := range o.data {
			if err := p.add(key, data, nil, nil); err != nil {
				return err
			}
		}
	}
	for _, item := range items {
		data, found, err := o.key(item.Key, optional)
		if found {
			err = p.add(item.Path, data, item.Mode, item.User)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *projector) addFields(s Sources, items []v1.DownwardAPIVolumeFile) (err error) {
	for _, item := range items {
		var value string
		if item.FieldRef != nil {
			value, err = s.fieldValue(item.FieldRef.FieldPath)
		} else if item.ResourceFieldRef != nil {
			value, err = s.resourceValue(item.ResourceFieldRef, "")
		}
		if err == nil {
			err = p.add(item.Path, []byte(value), item.Mode, item.User)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
