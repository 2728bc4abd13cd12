package catalog

// CheckOutput is the start of what a health check printed, on one line. A source masks what looks like a credential, but an
// application may print anything, so this is never logged or saved.
type CheckOutput string

// GobEncode leaves the text out of every saved state.
func (CheckOutput) GobEncode() ([]byte, error) { return nil, nil }

// GobDecode reads what [CheckOutput.GobEncode] wrote, which is nothing.
func (*CheckOutput) GobDecode([]byte) error { return nil }
