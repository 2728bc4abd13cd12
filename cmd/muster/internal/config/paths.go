package config

import (
	"path/filepath"
	"reflect"
	"strings"
)

// pathResolvers has, for each value of the "path" tag, the function that makes such a value start at a folder.
var pathResolvers = map[string]func(folder, value string) string{
	// The whole value is a path.
	"yes": inFolder,
	// The value is a path, or else the word none.
	"or-none": func(folder, value string) string {
		if value == NoStateDir {
			return value
		}
		return inFolder(folder, value)
	},
	// The value is a path, or else the name of a catalog that keeps the store.
	"store": func(folder, value string) string {
		if value == ConsulStore || value == NomadStore {
			return value
		}
		if path := inFolder(folder, value); path != ConsulStore && path != NomadStore {
			return path
		}
		return "./" + filepath.Clean(value)
	},
	// The value names a source, perhaps as file:PATH.
	"source": func(folder, value string) string {
		if path, isFile := strings.CutPrefix(value, FileSourcePrefix); isFile {
			return FileSourcePrefix + inFolder(folder, path)
		}
		return value
	},
	// The value is a netaddr.Address. An abstract socket has no place in the file system.
	"socket": func(folder, socket string) string {
		if strings.HasPrefix(socket, "@") {
			return socket
		}
		return inFolder(folder, socket)
	},
	// The value is a program. A bare name is for PATH to find, so a path must not be cleaned into one.
	"program": func(folder, value string) string {
		if !strings.ContainsRune(value, filepath.Separator) {
			return value
		}
		path := inFolder(folder, value)
		if !strings.ContainsRune(path, filepath.Separator) {
			return "./" + path
		}
		return path
	},
	// The value looks like a path, but is not one on this machine.
	"no": func(_, value string) string { return value },
}

func inFolder(folder, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}

// resolvePaths makes the relative paths of a file start at its folder, so that it means the same from wherever it is used.
func (c *Config) resolvePaths(folder string) {
	for _, s := range settings {
		resolve := pathResolvers[s.Tag.Get("path")]
		if resolve == nil {
			continue
		}
		for _, value := range s.values(c) {
			if value.Kind() == reflect.Struct {
				value = value.FieldByName("Socket")
			}
			value.SetString(resolve(folder, value.String()))
		}
	}
}
