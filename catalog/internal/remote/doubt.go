package remote

// IndexFell is the sign of a rebuilt server or a restored snapshot.
const IndexFell = "its index has fallen"

// Doubt is the error with which a key-value store says that the keys that its next report lacks may
// not be gone. It is a clause for [catalog.Update]'s Suspect.
type Doubt string

func (d Doubt) Error() string { return string(d) }
