"""Search the stored trees and replace labels in the matches."""
