package remote

// IndexFell describes the sign of a rebuilt server or a restored snapshot, for [catalog.Update]'s Suspect.
const IndexFell = "its index has fallen"

// SuspectError is how a key-value store says that the keys missing from its next report may not be
// gone. Its text is a clause for [catalog.Update]'s Suspect.
type SuspectError string

func (e SuspectError) Error() string { return string(e) }
