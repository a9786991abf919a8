package podconfig

import (
	"cmp"
	"errors"
	"io/fs"
	"path"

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
		} else if from := source.ServiceAccountToken; from != nil && s.Token != nil {
			var token string
			if token, err = s.Token(s.Pod, from); err == nil {
				err = p.add(from.Path, []byte(token), nil, nil)
			}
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
