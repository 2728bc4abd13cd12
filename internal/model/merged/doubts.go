package merged

// Doubt says why a proxy may know a source's content better than this server does.
type Doubt uint8

// The doubts. Their numbers are saved.
const (
	// Unread is a source that has never answered. The catalog has nothing of it.
	Unread Doubt = iota + 1
	// Restored is a source that has not answered yet, and whose content is from the saved state.
	Restored
	// Failing is a source that was read, and cannot be now.
	Failing
	// Empty is a source that answers, and whose first answer had no service. It is in doubt only
	// for a proxy that uses a service which is not registered.
	Empty
)

// lacksContent reports whether the server may be without services that the source had before.
func (d Doubt) lacksContent() bool { return d == Unread || d == Empty }

// Doubts are by the name of the source. They are immutable, and empty while all is well.
type Doubts map[string]Doubt

// WithDoubts adds new doubts to a change.
func WithDoubts(change Change, doubts Doubts) Change {
	change.doubts = &doubts
	return change
}

// ChangedDoubts reports false if the change leaves the doubts as they were. At first there are none.
func ChangedDoubts(change Change) (Doubts, bool) {
	if change.doubts == nil {
		return nil, false
	}
	return *change.doubts, true
}
