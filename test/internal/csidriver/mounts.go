package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

func mounted(path string) bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return len(mounts) > 0
}

// data makes a volume if it is missing. No kernel driver has a block volume's number.
func (d *driver) data(volume string, block bool) (path string, err error) {
	path = d.dir + "/volumes/" + volume
	if err = os.MkdirAll(path, 0o755); err == nil && block {
		path += "/device"
		if err = unix.Mknod(path, unix.S_IFBLK|0o660, int(unix.Mkdev(60, 0))); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	return path, err
}

func (d *driver) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	source, err := d.data(r.VolumeId, false)
	if err == nil && !mounted(r.StagingTargetPath) {
		err = unix.Mount(source, r.StagingTargetPath, "", unix.MS_BIND, "")
	}
	return &csi.NodeStageVolumeResponse{}, err
}

func (d *driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if r.StagingTargetPath != "" && !mounted(r.StagingTargetPath) {
		d.note("VIOLATION %s is published and not staged", r.VolumeId)
	}
	block := r.VolumeCapability.GetBlock() != nil
	source, err := d.data(r.VolumeId, block)
	if err != nil || mounted(r.TargetPath) {
		return &csi.NodePublishVolumeResponse{}, err
	}
	if block {
		err = os.WriteFile(r.TargetPath, nil, 0o600)
	} else if !exists(r.TargetPath) {
		err = os.Mkdir(r.TargetPath, 0o750)
	}
	if err == nil {
		err = unix.Mount(source, r.TargetPath, "", unix.MS_BIND, "")
	}
	return &csi.NodePublishVolumeResponse{}, err
}

func (d *driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (_ *csi.NodeUnpublishVolumeResponse, err error) {
	if mounted(r.TargetPath) {
		err = unix.Unmount(r.TargetPath, 0)
	}
	if err == nil && exists(r.TargetPath) {
		err = os.Remove(r.TargetPath)
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func (d *driver) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (_ *csi.NodeUnstageVolumeResponse, err error) {
	if mounted(r.StagingTargetPath) {
		err = unix.Unmount(r.StagingTargetPath, 0)
	}
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter("/var/lib/kubelet"))
	for _, m := range mounts {
		if strings.Contains(m.Root+"/", "/volumes/"+r.VolumeId+"/") {
			d.note("VIOLATION %s is unstaged while it is mounted at %s", r.VolumeId, m.Mountpoint)
		}
	}
	return &csi.NodeUnstageVolumeResponse{}, err
}

func (*driver) NodeExpandVolume(_ context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	return &csi.NodeExpandVolumeResponse{CapacityBytes: r.CapacityRange.GetRequiredBytes()}, nil
}

func (*driver) NodeGetVolumeStats(context.Context, *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: 1000, Used: 300, Available: 650}, {Unit: csi.VolumeUsage_INODES, Total: 100, Used: 30, Available: 70},
	}}, nil
}
