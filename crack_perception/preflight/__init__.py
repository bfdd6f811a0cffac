"""The checks behind `crack-perception check`: can this machine run the node, correctly and fast enough?"""
