package traefik

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/yamlfile"
)

// This file turns the documents of the file provider into the tree of options that tags make.

// fileEntry is what an option has besides, if it is from a file.
type fileEntry struct {
	path string
	tree *yamlfile.Tree
	// named has the content of the files that the documents name.
	named map[string]fleet.File
}

// absent returns the entry of an option that is missing below this one, so that messages about it have a place.
func (e *fileEntry) absent() *fileEntry {
	if e == nil {
		return nil
	}
	return &fileEntry{path: e.path, tree: &yamlfile.Tree{Line: e.tree.Line, Kind: yamlfile.Scalar}}
}

// The depths of a document's keys. A member is one router, service, middleware, transport or set of TLS options.
const (
	sectionDepth = 1
	memberDepth  = 3
)

// readDocuments arranges the documents into one tree. Of two members with one name the first counts, as in Traefik.
func readDocuments(files fleet.TraefikFiles, out *dialect.Reading) *option {
	root := &option{out: out}
	for _, document := range files.Documents {
		for _, section := range document.Root.Children {
			// Traefik passes over all else, so that one file can hold its static configuration too.
			if slices.Contains([]string{"http", "tcp", "udp", "tls"}, strings.ToLower(section.Key)) {
				root.add(section.Key, fileEntry{document.Path, section, files.Named}, sectionDepth)
			}
		}
	}
	return root
}

// add adds an entry below the option. A list of mappings becomes one option for each, named as in tags: servers[0].
func (o *option) add(name string, entry fileEntry, depth int) {
	within := func(tree *yamlfile.Tree) fileEntry { return fileEntry{entry.path, tree, entry.named} }
	tree := entry.tree
	if tree.Kind == yamlfile.List && lists.Every(tree.Children, func(item *yamlfile.Tree) bool { return item.Kind == yamlfile.Mapping }) {
		for i, item := range tree.Children {
			o.add(fmt.Sprintf("%s[%d]", name, i), within(item), depth)
		}
		return
	}
	child := o.child(name)
	switch {
	case !child.given || depth < memberDepth:
	case depth == memberDepth && child.name == name:
		if !sameContent(child.file.tree, tree) {
			repeat := &option{key: child.key, file: &entry, out: o.out}
			repeat.warn(fmt.Errorf("it is defined at %s too, and that one counts", child.place()), "rename or remove one of them")
		}
		return
	default:
		// Names differ by their case, where options do not.
		child = &option{name: name, key: o.key + "." + name, out: o.out}
		o.byName["\x00"+name] = child
	}
	child.given, child.file, child.visited = true, &entry, depth <= memberDepth
	child.key = strings.TrimPrefix(child.key, ".")
	if tree.Kind == yamlfile.Mapping {
		for _, inner := range tree.Children {
			child.add(inner.Key, within(inner), depth+1)
		}
		return
	}
	child.hasValue, child.value = true, tree.Value
	if tree.Kind == yamlfile.List {
		child.value = strings.Join(entry.values(), ",")
		if slices.ContainsFunc(tree.Children, func(item *yamlfile.Tree) bool { return item.Kind != yamlfile.Scalar }) {
			child.failMalformed(errors.New("its items are not all of one form"), "correct the list")
		}
	}
}

// sameContent reports whether two trees differ only in their lines.
func sameContent(a, b *yamlfile.Tree) bool {
	return a.Key == b.Key && a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Children, b.Children, sameContent)
}

// values returns the items of a list, without the blank ones.
func (e fileEntry) values() []string {
	items := lists.Map(e.tree.Children, func(item *yamlfile.Tree) string { return strings.TrimSpace(item.Value) })
	return slices.DeleteFunc(items, func(item string) bool { return item == "" })
}

// isEmptyGroup reports whether the option is a mapping with nothing in it, which is how a file turns on a group such as tls.
func (o *option) isEmptyGroup() bool {
	return o.file != nil && o.file.tree.Kind == yamlfile.Mapping && len(o.file.tree.Children) == 0
}

// items returns the options of a list of mappings, in order.
func (o *option) items(name string) (items []*option) {
	o.asked = append(o.asked, name)
	for {
		item := o.byName[fmt.Sprintf("%s[%d]", name, len(items))]
		if item == nil || !item.given {
			return items
		}
		item.visited, items = true, append(items, item)
	}
}

// place returns the file of an option that is in one, with its line if that is known.
func (o *option) place() string {
	if o.file.tree.Line == 0 {
		return o.file.path
	}
	return fmt.Sprintf("%s:%d", o.file.path, o.file.tree.Line)
}

// origin returns what messages call the option.
func (o *option) origin() string {
	if o.file == nil {
		return withoutValue(o.key)
	}
	return o.place() + ": " + o.key
}

// forFiles rewords the advice that is written for tags.
var forFiles = strings.NewReplacer("the tag", "the key", "those tags", "those keys", "'s tags", "'s keys")

// reportInFile adds a problem with an option of a file.
func (o *option) reportInFile(severity catalog.Severity, cause error, fix string) {
	o.out.Mistakes = append(o.out.Mistakes, catalog.Problem{Cause: fmt.Sprintf("%s: %v", o.origin(), cause), Fix: forFiles.Replace(fix), Severity: severity})
}

// failMalformed is fail, for a key that Traefik does not know or a value of the wrong type.
func (o *option) failMalformed(cause error, fix string) {
	o.malformed = cause
	o.fail(cause, fix)
}

// malformedOptions lists the options at or below this one that are malformed.
func (o *option) malformedOptions() (found []*option) {
	if o.malformed != nil {
		found = append(found, o)
	}
	return append(found, lists.FlatMap(o.children(), (*option).malformedOptions)...)
}

// files returns the files that an option names or holds. If one is missing, the option fails.
func (o *option) files() (files []fleet.File, ok bool) {
	values := []string{strings.TrimSpace(o.text())}
	switch {
	case values[0] == "":
		return nil, true
	case o.file == nil:
		o.fail(errors.New("a tag cannot name a file"), "define this in Traefik's file provider, and name it as NAME@file")
		return nil, false
	case o.file.tree.Kind == yamlfile.List:
		values = o.file.values()
	}
	files = lists.Map(values, func(value string) fleet.File { return o.file.named[value] })
	if slices.Contains(files, fleet.File{}) {
		o.fail(errors.New("a file that it names cannot be used"), "correct that file; until then whatever needs it refuses its traffic")
		return nil, false
	}
	return files, true
}

// content returns the content of the one file that an option names or holds.
func (o *option) content() (text string, ok bool) {
	files, ok := o.files()
	if len(files) == 0 {
		return "", ok
	}
	return files[0].Content, ok
}
