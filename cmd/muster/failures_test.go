package main

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	declaredTest = regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	citedTest    = regexp.MustCompile("(\\*\\*)?`(Test\\w+)`")
)

func TestEveryKnownFailureNamesTestsThatExist(t *testing.T) {
	type test struct {
		name     string
		endToEnd bool
	}
	declared, e2e := map[test]bool{}, inRepository(t, "e2e")
	err := filepath.WalkDir(inRepository(t, "."), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".tools" {
			return filepath.SkipDir
		}
		if err == nil && strings.HasSuffix(path, "_test.go") {
			for _, match := range declaredTest.FindAllStringSubmatch(readFile(t, path), -1) {
				declared[test{match[1], filepath.Dir(path) == e2e}] = true
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	rows := 0
	for line := range strings.Lines(readFile(t, inRepository(t, "docs/internals/failures.md"))) {
		if !strings.HasPrefix(line, "| ") || strings.HasPrefix(line, "| Failure |") {
			continue
		}
		cited := citedTest.FindAllStringSubmatch(line, -1)
		if rows++; len(cited) == 0 {
			t.Errorf("this row names no test: %s", line)
		}
		for _, match := range cited {
			if want := (test{match[2], match[1] != ""}); !declared[want] {
				t.Errorf("there is no test %+v", want)
			}
		}
	}
	if rows == 0 {
		t.Error("the page has no rows")
	}
}
