package merged

// StaleReason says why a source is stale: why a proxy may know its content better than this server does.
type StaleReason uint8

// The reasons. Their numbers are saved.
const (
	// Unread is a source that has never answered. The catalog has nothing of it.
	Unread StaleReason = iota + 1
	// Restored is a source that has not answered yet, and whose content is from the saved state.
	Restored
	// Failing is a source that was read, and cannot be now.
	Failing
	// Empty is a source that answers, and whose first answer had no service. It is stale only
	// for a proxy that uses a service which is not registered.
	Empty
)

// lacksContent reports whether the server may be without services that the source had before.
func (r StaleReason) lacksContent() bool { return r == Unread || r == Empty }

// StaleSources has the reason for each stale source, by its name. It is immutable, and empty while all is well.
type StaleSources map[string]StaleReason

// WithStaleSources adds a new set of stale sources to a change.
func WithStaleSources(change Change, staleSources StaleSources) Change {
	change.staleSources = &staleSources
	return change
}

// ChangedStaleSources returns the stale sources, or false if the change leaves them as they were. At first there are none.
func ChangedStaleSources(change Change) (StaleSources, bool) {
	if change.staleSources == nil {
		return nil, false
	}
	return *change.staleSources, true
}
