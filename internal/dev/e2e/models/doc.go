// Package models tests the read models that people build: semantic search, lookups, sets and everyday joins.
package models
