"""Sentences, dependency trees and arc probabilities. Imports no database code, Flask or torch."""
