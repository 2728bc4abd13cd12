package remote

// Rescanner is a sink that can have its source read at once, which the watcher's sinks are.
// It is for a source of local files, which an operator may save together with others.
type Rescanner interface {
	// SetRescan hands over a function that returns once the sink has been told what the files hold now.
	SetRescan(rescan func())
}
