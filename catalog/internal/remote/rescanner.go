package remote

// Rescanner is a sink that can make its source read again at once. The watcher uses it on sources of local
// files, so that files which are edited together apply as one change.
type Rescanner interface {
	// SetRescan hands over a function that returns once the sink has been told what the files hold now.
	SetRescan(rescan func())
}
