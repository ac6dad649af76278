"""FORWARD"""
