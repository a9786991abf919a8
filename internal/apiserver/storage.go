package apiserver

import storagev1 "k8s.io/api/storage/v1"

const storageGroup = "/apis/storage.k8s.io/v1"

// CSINodes have the names of their Nodes.
func (c *Client) CSINodes() Resource[*storagev1.CSINode] {
	return resource[*storagev1.CSINode](c, storageGroup, "", "csinodes")
}

// CSIDrivers are not in a namespace.
func (c *Client) CSIDrivers() Resource[*storagev1.CSIDriver] {
	return resource[*storagev1.CSIDriver](c, storageGroup, "", "csidrivers")
}

// Attachments are VolumeAttachments. A Node may only get its own.
func (c *Client) Attachments() Resource[*storagev1.VolumeAttachment] {
	return resource[*storagev1.VolumeAttachment](c, storageGroup, "", "volumeattachments")
}
